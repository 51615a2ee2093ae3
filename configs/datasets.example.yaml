# For `dualvad reproduce --data`. Copy it, and keep the datasets that you have. Paths start at this file's folder.
ucf_crime:
  videos: UCF_Crimes
  annotations: UCF_Crimes/Temporal_Anomaly_Annotation.txt
  test_list: UCF_Crimes/Anomaly_Test.txt
  train_list: UCF_Crimes/Anomaly_Train.txt  # Only DUAL-VAD's tables need it.
xd_violence:
  videos: XD-Violence/test
  annotations: XD-Violence/annotations.txt
msad:
  videos: MSAD
  annotations: MSAD/anomaly_annotation.csv
  test_list: MSAD/test_360.txt  # Probe-VAD's split of 360 videos
