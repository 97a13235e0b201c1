"""Names the victim, the layer and the culprit. A symptom that persists becomes a finding."""
