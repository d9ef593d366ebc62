"""Make wheels, so that tests of dependencies need no network."""

import io
import zipfile


def wheel(name: str, files: dict[str, str], version: str = "1.0") -> dict[str, bytes]:
    """A wheel's file name and content. Equal arguments give equal bytes."""
    info = f"{name}-{version}.dist-info"
    entries = {
        **files,
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/RECORD": "",
    }
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        for path, text in entries.items():
            archive.writestr(zipfile.ZipInfo(path), text)
    return {f"{name}-{version}-py3-none-any.whl": data.getvalue()}
