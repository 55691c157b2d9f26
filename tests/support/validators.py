"""Three independent checks of a result object."""

import re
from pathlib import Path

from tests.support.peers import require_executable, require_path, run

_JAVA_LIMITS = [f"-Djdk.xml.{name}=0" for name in ("xpathExprOpLimit", "xpathExprGrpLimit", "xpathTotalOpLimit")]
_JAVA_STARTUP_OPTIONS = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Xmn256m"]  # for a short run

_DCMTK_NOTICES = ("VR checker does not support this Specific", "template constraints not yet supported")
# Valid content to which PixelMed 20220618 objects.
_FALSE_ALARMS = [
    r'"Assessment Category"\): within 1\.3: .* found 2 content items but expected 1$',
    r"Incorrect units - expected \(\{[01]:n\},UCUM,.* found \(\{[01]:[12]\},UCUM,",
    r"\(1\.4\.1\.\d: CODE\) has illegal relationship HAS PROPERTIES with child content item \([\d.]+: CONTAINER\)",
    r'^Error: Template 4007 .*"Single Image Finding"\): Missing conditional content item$',
    r'^Error: Template 4007 .*"Breast composition"\): Incorrect relationship - expected CONTAINS - found HAS PROP',
    r"^Error: Template 4008 BreastGeometry/\[Row 1\] .*: Missing required content item$",
    r"^Error: Template 4006 .*\[Row 18\] IMAGE \*: .* present when condition not satisfied$",
    r"^Error: Template 4023 .*\[Row [89]\] NUM \*: .* found 2 content items but expected 1",
    # It holds the summary of detections to the status of the analyses, and the reverse.
    r"^Error: Template 401[56]\w* .* CONTAINER \(1110(24|25|62|63),DCM,.*: Missing conditional content item$",
]


def _list_exit_errors(result):
    return [f"exit code {result.returncode}"] if result.returncode else []


def list_dicom3tools_errors(path):
    result = run(require_executable("dciodvfy"), path)
    return [line for line in result.stderr.splitlines() if line.startswith("Error")] + _list_exit_errors(result)


def list_dcmtk_errors(path):
    result = run(require_executable("dsrdump"), path)
    lines = [line for line in result.stderr.splitlines() if not any(notice in line for notice in _DCMTK_NOTICES)]
    return lines + _list_exit_errors(result)


def list_pixelmed_errors(paths):
    """Validates all the reports in one Java process, since starting the validator is slow."""
    jar = require_path(Path("/usr/share/java/pixelmed.jar"))
    result = run(
        require_executable("java"),
        *_JAVA_LIMITS,
        *_JAVA_STARTUP_OPTIONS,
        "-cp",
        jar,
        Path(__file__).with_name("ValidateReports.java"),
        *paths,
    )
    assert result.stdout.count("IOD validation complete") == len(paths), result.stdout + result.stderr
    assert len(re.findall(r"Found Root Template TID_(4000|1500)", result.stdout)) == len(paths), result.stdout
    errors = [line for line in result.stdout.splitlines() if line.startswith("Error") or "illegal relationship" in line]
    return [line for line in errors if not any(re.search(pattern, line) for pattern in _FALSE_ALARMS)]


def list_presentation_state_errors(path):
    result = run(require_executable("dcmpschk"), path)
    lines = (result.stdout + result.stderr).splitlines()
    return [] if any("Test passed" in line for line in lines) else lines
