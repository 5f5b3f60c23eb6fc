"""`slingshot-admin serve`. Internal."""
