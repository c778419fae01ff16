"""Pure functions from what is on the board to lines of text. None of them knows Textual."""
