"""`slingshot-admin verify`: a real job as a smoke test. Internal."""
