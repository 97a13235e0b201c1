"""Replaces each VM's name with its label, before any row is derived."""

from msgspec.structs import replace

from vmtop.sample.core import Sample
from vmtop.sample.labels import label_vms
from vmtop.sample.vms import VMS, Vm, Vms


class Labeller:
    """Labels a sample's VMs. An unchanged VM stays the same object, which the row caches rely
    on."""

    def __init__(self) -> None:
        self._raw = self._labelled = Vms({})

    def __call__(self, sample: Sample) -> Sample:
        reading = sample.reading(VMS)
        if reading.data is None:
            return sample
        if reading.data is not self._raw:
            self._labelled = replace(reading.data, vms=self._label(reading.data.vms))
            self._raw = reading.data
        labelled = replace(reading, data=self._labelled)
        return replace(sample, sources=sample.sources | {VMS.name: labelled})

    def _label(self, vms: dict[str, Vm]) -> dict[str, Vm]:
        labels, labelled = label_vms(vms), {}
        for key, vm in vms.items():
            known = self._labelled.vms.get(key)
            if known and vm is self._raw.vms[key] and known.name == labels[key]:
                labelled[key] = known
            else:
                labelled[key] = replace(vm, name=labels[key])
        return labelled
