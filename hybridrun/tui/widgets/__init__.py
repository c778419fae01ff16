"""The widgets that put drawn lines on the screen."""
