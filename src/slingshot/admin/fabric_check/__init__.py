"""`verify --fabric`: tests what our code assumes of the fabric manager. Internal."""
