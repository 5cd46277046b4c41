"""Short names that tell the sides apart, and one for what they share."""

import re
from collections.abc import Sequence

from gpuprof.analysis.engine.hardware import gpu_name, main_soc
from gpuprof.store.recording import Recording

_SHORT = 20
_FORM_FACTOR = re.compile(r" (SXM|PCIe|NVL|OAM|\d+GB)\b.*")
_WORD = re.compile(r"(?:[^\W_]|(?<=\d)\.(?=\d))+")
_SAYS_NOTHING = re.compile(r"(?i)(trace|profile|report|result|run)s?|rank\d*|pt|json|csv|db|sqlite|gz|zst|zip|gpuprof")


def workload(recordings: Sequence[Recording], names: Sequence[str | None]) -> str | None:
    """What was run: the programs; else the words that the labels share, or the given names do."""
    programs = [recording.info.program for recording in recordings]
    if known := dict.fromkeys(filter(None, programs)):
        return ", ".join(known)
    for texts in ([recording.info.label for recording in recordings], names):
        first, *others = (_WORD.findall(text or "") for text in texts)
        shared = [
            word for word in first if all(word in words for words in others) and not _SAYS_NOTHING.fullmatch(word)
        ]
        if any(map(str.isalpha, "".join(shared))):
            return "-".join(shared)
    return None


def side_labels(recordings: Sequence[Recording], names: Sequence[str | None]) -> list[str]:
    """The GPUs' names where they differ; else the profiles' own labels, the given names, or their roles."""
    gpus = [gpu_name(recording, main_soc(recording)) for recording in recordings]
    families = [gpu and " or ".join(dict.fromkeys(_families(gpu))) for gpu in gpus]
    if len(set(families)) == len(set(gpus)):
        gpus = families
    roles = ["baseline", *(f"candidate {number}" for number in range(1, len(recordings)))]
    if len(recordings) == 2:
        roles[1] = "candidate"
    own = [recording.info.label for recording in recordings]
    distinct = next((each for each in (own, names) if all(each) and len(set(each)) == len(each)), roles)
    # One GPU throughout, or a list of those that it may be, is worth naming only while every sentence can repeat it.
    is_long = len(set(gpus)) == 1 and max(len(f"{gpus[0]} ({name})") for name in distinct) > _SHORT
    if is_long or any(gpu and " or " in gpu and len(gpu) > _SHORT for gpu in gpus):
        return [str(name) for name in distinct]
    labels = [
        str(name) if gpu is None else gpu if gpus.count(gpu) == 1 else f"{gpu} ({name})"
        for gpu, name in zip(gpus, distinct, strict=True)
    ]
    return labels if len(set(labels)) == len(labels) else roles


def _families(gpu: str) -> list[str]:
    return [_FORM_FACTOR.sub("", each) for each in gpu.split(" or ")]
