-- Orthanc passes every mammogram on to the node.
function OnStoredInstance(instanceId, tags)
  if tags["Modality"] == "MG" then
    SendToModality(instanceId, "cadnode")
  end
end
