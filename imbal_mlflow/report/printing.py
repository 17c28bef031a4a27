"""Escaping of user-supplied text for a terminal."""


def escape_control_characters(text: str) -> str:
    """Escape non-printable characters other than newline, which a terminal could interpret as commands."""
    return "".join(char if char.isprintable() or char == "\n" else repr(char)[1:-1] for char in text)
