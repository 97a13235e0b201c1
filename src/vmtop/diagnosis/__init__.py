"""Names the victim, the layer and the culprit. A symptom that lasts is a finding."""
