"""A stand-in for a lab and for AWS, on one machine. The product runs against it unchanged."""
