import pytest


@pytest.fixture
def saved(tmp_path):
    """Saves text or bytes, and gives the file's path."""

    def save(content, name="doc.yaml"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save
