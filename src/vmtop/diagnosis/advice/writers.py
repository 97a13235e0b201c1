"""What to do about a program that floods a disk through the page cache."""

from vmtop.diagnosis.advice.targets import pause
from vmtop.diagnosis.wording import size
from vmtop.model.findings import Advice
from vmtop.model.memory.writers import WriterRow


def pause_writer(writer: WriterRow) -> Advice:
    """Neither ionice nor a version 1 cgroup's limit applies to writeback. A version 2 limit does,
    but then a journal commit waits for the throttled pages, and every VM on the filesystem too."""
    amount = f"the {size(writer.pending_bytes)} that" if writer.pending_bytes else "what"
    pending = f"{amount} it has left in the page cache"
    if writer.pid is None:
        text = f"{writer.name} has exited. This ends once {pending} is written."
        return Advice(text, "vmtop dump writers -n 5")
    text = f"Pause {writer.name}, or send its output elsewhere. Relief comes once {pending} is written."
    return pause(text, writer.pid)
