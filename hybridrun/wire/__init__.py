"""What passes between programs: frames, messages and `--json` replies."""
