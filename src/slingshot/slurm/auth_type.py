"""Which of our `auth` methods suits Slurm's AuthType."""

from slingshot.model import Auth


def auth_for(auth_type: str) -> Auth:
    """`auth_type` is AuthType's value, or empty for Slurm's default."""
    return Auth.SLURM if auth_type.lower().removeprefix("auth/") == "slurm" else Auth.MUNGE
