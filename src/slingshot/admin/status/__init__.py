"""What `slingshot-admin status` finds out. It changes nothing. Internal."""
