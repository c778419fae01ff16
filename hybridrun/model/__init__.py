"""The nouns: plain frozen data that every layer shares."""
