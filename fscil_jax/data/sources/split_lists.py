"""The lists of training images per session that FSCIL papers share (TOPIC, CEC)."""

import hashlib
import pathlib
from collections.abc import Sequence

import numpy as np

from fscil_jax.data.sources.download import download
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
    "cub200": (
        "51ac011fc2cf87c374350a70ca9fbe210eb10f406b24b6675e2e143586ca24fc",
        "24d1ebea2ff962c13475ad7aa660c1e6cbeb8ecca053d82d22fabc7e7a323400",
        "531b4cdc44b54d18059ed7f2a758fc22a55ea2f3eb0b814b38a508e6ea3fb371",
        "b0415d1fe51d8b9216f0097fdc73817b7813b5b5c8a3e2fbaf43131abff4becf",
        "44e4ae53379abbf93767bc4937c36eb2e72d1741875805128f1bfee1fa6093a8",
        "dd2ac89166e698b316e24b4cbff025c5aaaf517712b94f63930127785010af3c",
        "ee5985b9b76466d368116cf25bce2ba994d9b0d4a79ac4e9055cffaff1771aa3",
        "aebaffe49fa56c8a4e4bdaa1ad2d7bb9f54647369a2985f57779c5ce18b4230d",
        "69e3c194ea2d48cf2a99a7223ca094d14a3d34f308985def22587f324f3b24dc",
        "6f669352b66fecfb9b001263e9c7a47487a65f244ad5676d0790b06b55de6db4",
        "fd3ceecd3e52d9c8f646bab41e3562d0f545c8746618fc5693ff85681a0506c1",
    ),
    "mini_imagenet": (
        "af28c169b628923284b9905238a90a97b4a95949f66dd04f2853467a16e090a3",
        "0ca2664ee5be9852f7688e9f691397ba9ac23333b64afcbbb20012a22adee16a",
        "7a2b2d26f529247dc725d406125eab2a698523d8c669cd1e399c26d068e6d6fa",
        "e70403ced5ac32b811962cdb498b0e01bb4444da0d20539f6f183db17fe158c2",
        "4b8aa1d08d1a0aa2a2ed6baefc3aa2e801ea0a6924a8056ca4c4737d60ac0460",
        "c78365d507400f170186bc321bfa233dde1160c6df6405fba242dedda59d3070",
        "ad01e6e88f92b8dbcfa38831051f41a2639b2f455695bd2bb5db5cd1129ef88a",
        "ab39d572974acdd3e542040f3cd18b72a0fc97980f754b9335f99ca3df7f1847",
        "e808c65f6e081f5b0061cc4a8bdec51dff4ae99cb37193d239a319e388ec1226",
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


def rows(data_dir: pathlib.Path, name: str, paths: Sequence[str]) -> list[np.ndarray]:
    """Returns each session's positions in `paths`, for lists whose entries end in file names."""
    row_of = {path.rpartition("/")[2]: row for row, path in enumerate(paths)}
    sessions = [[entry.rpartition("/")[2] for entry in entries] for entries in read(data_dir, name)]
    absent = [file for files in sessions for file in files if file not in row_of]
    require(
        not absent,
        f"this copy of {name} lacks {len(absent)} images of the standard lists, such as "
        + ", ".join(absent[:3]),
    )
    return [np.array([row_of[file] for file in files]) for files in sessions]
