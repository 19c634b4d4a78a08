"""Every method that the kit knows. Importing this loads none of their libraries."""

from firstshot.systems.baseline_ae.settings import AUTOENCODER
from firstshot.systems.gisp_twfr_gmm.settings import MAX_GMM

METHODS = (AUTOENCODER, MAX_GMM)

SYSTEMS = {system: method for method in METHODS for system in method.systems}
