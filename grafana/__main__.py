import json

from . import dashboards

for file, dashboard in dashboards().items():
    file.write_text(json.dumps(dashboard, indent=2, sort_keys=True) + "\n")
    print(f"wrote {file}")
