"""What `slingshot-admin explain` finds out. It needs no slingshot.conf and no secrets. Internal."""
