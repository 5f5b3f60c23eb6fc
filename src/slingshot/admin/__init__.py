"""What the administrator's commands do, one module or package each. Internal."""
