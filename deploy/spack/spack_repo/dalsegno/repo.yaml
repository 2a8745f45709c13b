repo:
  namespace: dalsegno
  api: v2.0
