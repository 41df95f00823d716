from edgehub.testing import check_detector


def test_prewitt_passes_conformance_suite():
    check_detector("prewitt")
