"""The error for mistakes that a user can mend."""


class InputError(Exception):
    """Bad input. The message names the file, the cause and the remedy; `tbm` prints it and exits with 2."""


class NotebookError(Exception):
    """A notebook stopped. The message names the notebook and the cell; `tbm` prints it and exits with 1."""
