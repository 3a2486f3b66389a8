"""The lists of training images per session that FSCIL papers share (TOPIC, CEC)."""

import hashlib
import pathlib

from fscil_jax.data.download import download
from fscil_jax.errors import require

URL = (
    "https://raw.githubusercontent.com/icoz69/CEC-CVPR2021/"
    "3a5d335f19349aa2e5fa75c88aa2c701b6e5513d/data/index_list"
)
SHA256 = {
    "cifar100": (
        "5f402fb2c5260a05bb02ea000f9b9e32f23e305281969afa6ea47a9a22b69cf7",
        "654db7b72e383a1aac94a4e570ea26c9f3cb8b7bf95a7aff2a9e1626f4e0b330",
        "a466c0f920549096435c9b298e9f52f2b4a676db34f2c54de04f4147759a2eea",
        "c2d0f0a6db516358055d448b1dd8033a778ae7ba30de78adbd8ea2e1b94282b0",
        "2907fe7d341f9f4da0c2cdf59bcf33a50619f41e9ebd3232fe2c6c11bc30bfa4",
        "87f70d04e01acb3ba0bbce24f84bf78ee905721d3609e53c5f11bf92d3237197",
        "70131153942c3a30418843097a482d0e24dedbaa394876b101db205a5099a595",
        "8bcefabac5ff2d3086e3cc097b306713661f07aa670ef3935570226293e1c2f1",
        "242fd41330db6081d11216a8324f92aebd64545b2171bd567a162a7521a62ed7",
    ),
}


def read(data_dir: pathlib.Path, name: str) -> list[list[str]]:
    """Returns the entries of each session's list, the base session first."""
    folder = data_dir / "index_list" / name
    sessions = []
    for number, sha256 in enumerate(SHA256[name], start=1):
        path = folder / f"session_{number}.txt"
        if not path.exists():
            instead = f"put session_1.txt to session_{len(SHA256[name])}.txt from there in {folder}"
            download(f"{URL}/{name}/{path.name}", sha256, path, instead)
        entries = path.read_text(encoding="utf-8-sig", errors="replace").split()
        # The checksum is of the entries, so line endings and blank lines make no difference.
        text = "".join(entry + "\n" for entry in entries)
        require(
            hashlib.sha256(text.encode()).hexdigest() == sha256,
            f"{path} is not the standard list; remove it to download the standard one",
        )
        sessions.append(entries)
    return sessions
