import pytest
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config


@pytest.fixture
def shell():
    shell = InteractiveShell.instance(config=Config({"HistoryManager": {"enabled": False}}))
    shell.display_formatter.active_types = shell.display_formatter.format_types
    shell.run_cell("%load_ext polymagic\nimport numpy as np").raise_error()
    yield shell
    shell.restore_sys_module_state()
    InteractiveShell.clear_instance()
