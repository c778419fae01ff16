"""The five tabs, and the screens that open over them."""
