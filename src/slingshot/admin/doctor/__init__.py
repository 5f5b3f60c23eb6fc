"""`slingshot-admin doctor`: read-only checks of an installation. Internal."""
