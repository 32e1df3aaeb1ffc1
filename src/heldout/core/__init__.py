"""What every layer shares: errors, files, the terminal, records and findings."""

OUTDATED = "This project is from another version of heldout. Run heldout upgrade."


def __getattr__(name: str) -> object:
    if name == "layout":  # every stage script of a format 1 project imports it
        raise SystemExit(f"Error: {OUTDATED}")
    raise AttributeError(name)
