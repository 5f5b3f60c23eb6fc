"""`slingshot-admin`'s commands, as an administrator runs them."""
