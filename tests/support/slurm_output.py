"""Formats values as squeue and scontrol do, given the variables that the query sets."""

_USUAL = {"Partition": "main", "QOS": "(null)", "Account": "(null)", "UserName": "alice"}
_USUAL["SubmitTime"] = 1


def format_row(fields, env):
    fields = _USUAL | fields
    columns = (column.split(":", 1) for column in env["SQUEUE_FORMAT2"].split(","))
    return "".join(f"{fields[name]}{suffix}" for name, suffix in columns)


def format_time(seconds, env):
    return env["SLURM_TIME_FORMAT"].replace("%s", str(int(seconds))) if seconds else "None"
