{# A paragraph for each of the kit's methods that the entry uses, with whose work it is. #}
{% if uses("multiview") %}

*multiview* is the kit's own detector, and trains no network. It summarises a clip's spectrogram over time in several ways, and compares
each summary with those of the normal training clips. Neighbours are found band by band @subbands, and distances are divided by how
sparse the training clips are around the neighbour @density, so that one memory serves both domains.
{% if records|selectattr("has_content_digest")|list %}{# version 0.2 did not whiten #}
Some summaries are first whitened with a shrunk covariance of the training clips @ledoit, which discounts the background noise.
{% endif %}
{% endif %}
{% if uses("encoder_knn") %}

*encoder_knn* is the kit's detector on a frozen audio encoder. The encoder's outputs are pooled over time, with more weight on the frames
that deviate from the mean @pooling. They are matched with the training clips' band by band @subbands, and the distances are normalised
by local density @density.
{% endif %}
{% if uses("ae_mse|ae_mahala") %}

*The autoencoder* follows the official baseline @baseline. It learns to reconstruct the log-mel frames of normal clips, and the score is
the size of a clip's residual: its mean square, or a Mahalanobis distance.
{% endif %}
{% if uses("gisp_(max_gmm|twfr_gmm|twfr_perturb)") %}

*The Gaussian systems* follow Tian et al. @gisp. Each band of the log-mel spectrogram is pooled over time with weights by rank @twfr, of
which the maximum is one case, and the score is the negative log-density under a Gaussian. SMOTE @smote adds clips to the target domain.
{% if uses("gisp_twfr_gmm") %}
In gisp_twfr_gmm, each machine's weights are chosen on clips that AudioLDM @audioldm generates.
{% endif %}
{% if uses("gisp_twfr_perturb") %}
In gisp_twfr_perturb, they are chosen on faults that are made by signal processing.
{% endif %}
{% endif %}
{% if uses("gisp_panns") %}

*gisp_panns* follows Tian et al. @gisp. CNN14 @panns is fine-tuned to tell the groups of attributes apart, and the score is the distance from
a clip's embedding to the nearest of its machine's group centres.
{% endif %}
{% if uses("thuee_man") %}

*MobileAnoNet* follows Jiang et al. @thuee. A MobileFaceNet @mobilefacenet learns to classify machines and their working conditions, with a
centre loss @centreloss. Its embeddings are compared with those of the training clips.
{% endif %}
{% if uses("thuee_nfcdee") %}

*WSP-NFCDEE* follows Jiang et al. @thuee, who build on NF-CDEE @nfcdee. Normalising flows model each group of pooled log-mel bands given the
others, and the score is the negative log-likelihood.
{% endif %}
{% if uses("thuee_(wav2vec2|hubert|unispeech|wavlm)(_tf_none|_tf_min)?") %}

*The speech encoders* follow Jiang et al. @thuee. Each is fine-tuned with the ArcFace loss @arcface to classify machines and attributes, and
its embeddings are compared with those of the training clips.
{% endif %}
{% if uses("(multires|beats_lora|eat_lora)(_density)?") %}

*The discriminative systems* follow the recipes of ASDKit @asdkit. A network learns to classify machines and attributes, with
sub-cluster AdaCos @subcluster and mixup @mixup, and the score is the distance to the nearest training clip.
{% if uses("multires(_density)?") %}
multires trains from scratch, on the spectrum and on spectrograms of three resolutions.
{% endif %}
{% if uses("beats_lora(_density)?") %}
beats_lora adapts BEATs @beats with LoRA @lora.
{% endif %}
{% if uses("eat_lora(_density)?") %}
eat_lora adapts EAT @eat with LoRA @lora.
{% endif %}
{% if uses("(multires|beats_lora|eat_lora)_density") %}
The variants whose names end in "density" normalise that distance by local density @density.
{% endif %}
{% endif %}
{% if uses("beats(_lora)?_bands") %}

*The band-wise systems* follow a public recipe for 2026 @bandsrecipe. An encoder's outputs are pooled over time in each frequency band
@pooling and matched band by band @subbands, less a fitted multiple of the neighbour's local density.
{% if uses("beats_lora_bands") %}
beats_lora_bands first adapts the encoder as a classifier, with LoRA @lora.
{% endif %}
{% endif %}
{% if systems|map(attribute="folder.record")|select|selectattr("members")|list %}

*An ensemble* is a weighted mean of its members' scores. Each is first standardised by the location and spread of its scores on normal
training clips that it has not fitted, so that no statistic of the test clips enters a score.
{% endif %}
