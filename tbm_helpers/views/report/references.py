"""The works that the generated methods cite, each under the authors and year by which the text names it."""

REFERENCES = {
    "Abadi et al. 2016": "Abadi M, Barham P, Chen J, et al. (2016). TensorFlow: a system for large-scale machine "
    "learning. 12th USENIX Symposium on Operating Systems Design and Implementation, 265–283.",
    "Abraham et al. 2014": "Abraham A, Pedregosa F, Eickenberg M, et al. (2014). Machine learning for neuroimaging "
    "with scikit-learn. Frontiers in Neuroinformatics 8:14. doi:10.3389/fninf.2014.00014",
    "Adebayo et al. 2018": "Adebayo J, Gilmer J, Muelly M, et al. (2018). Sanity checks for saliency maps. Advances in "
    "Neural Information Processing Systems 31. arXiv:1810.03292",
    "Bullmore et al. 1999": "Bullmore ET, Suckling J, Overmeyer S, et al. (1999). Global, voxel, and cluster tests, by "
    "theory and permutation, for a difference between two groups of structural MR images of the brain. IEEE "
    "Transactions on Medical Imaging 18:32–42. doi:10.1109/42.750253",
    "Çelebi and Emiroğlu 2023": "Çelebi and Emiroğlu (2023). Leveraging deep learning for enhanced detection of "
    "Alzheimer's disease through morphometric analysis of brain images. Traitement du Signal 40:1355–1365. "
    "doi:10.18280/ts.400405",
    "Chollet 2017": "Chollet F (2017). Xception: deep learning with depthwise separable convolutions. IEEE Conference "
    "on Computer Vision and Pattern Recognition. arXiv:1610.02357",
    "Chollet et al. 2015": "Chollet F, et al. (2015). Keras. https://keras.io",
    "Fonov et al. 2011": "Fonov V, Evans AC, Botteron K, et al. (2011). Unbiased average age-appropriate atlases for "
    "pediatric studies. NeuroImage 54:313–327. doi:10.1016/j.neuroimage.2010.07.033",
    "Kingma and Ba 2015": "Kingma DP, Ba J (2015). Adam: a method for stochastic optimization. International "
    "Conference on Learning Representations. arXiv:1412.6980",
    "Krizhevsky et al. 2012": "Krizhevsky A, Sutskever I, Hinton GE (2012). ImageNet classification with deep "
    "convolutional neural networks. Advances in Neural Information Processing Systems 25.",
    "Manera et al. 2020": "Manera AL, Dadar M, Fonov V, Collins DL (2020). CerebrA, registration and manual label "
    "correction of Mindboggle-101 atlas for MNI-ICBM152 template. Scientific Data 7:237. doi:10.1038/s41597-020-0557-9",
    "Marcus et al. 2007": "Marcus DS, Wang TH, Parker J, et al. (2007). Open Access Series of Imaging Studies (OASIS): "
    "cross-sectional MRI data in young, middle aged, nondemented, and demented older adults. Journal of Cognitive "
    "Neuroscience 19:1498–1507. doi:10.1162/jocn.2007.19.9.1498",
    "Marcus et al. 2010": "Marcus DS, Fotenos AF, Csernansky JG, et al. (2010). Open Access Series of Imaging Studies: "
    "longitudinal MRI data in nondemented and demented older adults. Journal of Cognitive Neuroscience 22:2677–2684. "
    "doi:10.1162/jocn.2009.21407",
    "Nichols and Holmes 2002": "Nichols TE, Holmes AP (2002). Nonparametric permutation tests for functional "
    "neuroimaging: a primer with examples. Human Brain Mapping 15:1–25. doi:10.1002/hbm.1058",
    "Pedregosa et al. 2011": "Pedregosa F, Varoquaux G, Gramfort A, et al. (2011). Scikit-learn: machine learning in "
    "Python. Journal of Machine Learning Research 12:2825–2830.",
    "Rubin 1981": "Rubin DB (1981). The Bayesian bootstrap. The Annals of Statistics 9:130–134. "
    "doi:10.1214/aos/1176345338",
    "Sandler et al. 2018": "Sandler M, Howard A, Zhu M, et al. (2018). MobileNetV2: inverted residuals and linear "
    "bottlenecks. IEEE Conference on Computer Vision and Pattern Recognition. arXiv:1801.04381",
    "Selvaraju et al. 2017": "Selvaraju RR, Cogswell M, Das A, et al. (2017). Grad-CAM: visual explanations from deep "
    "networks via gradient-based localization. IEEE International Conference on Computer Vision. arXiv:1610.02391",
    "Shi et al. 2009": "Shi F, Liu B, Zhou Y, et al. (2009). Hippocampal volume and asymmetry in mild cognitive "
    "impairment and Alzheimer's disease: meta-analyses of MRI studies. Hippocampus 19:1055–1064. "
    "doi:10.1002/hipo.20573",
    "Smith and Nichols 2009": "Smith SM, Nichols TE (2009). Threshold-free cluster enhancement: addressing problems of "
    "smoothing, threshold dependence and localisation in cluster inference. NeuroImage 44:83–98. "
    "doi:10.1016/j.neuroimage.2008.03.061",
    "Thirion 1998": "Thirion JP (1998). Image matching as a diffusion process: an analogy with Maxwell's demons. "
    "Medical Image Analysis 2:243–260. doi:10.1016/S1361-8415(98)80022-4",
    "Winkler et al. 2014": "Winkler AM, Ridgway GR, Webster MA, et al. (2014). Permutation inference for the general "
    "linear model. NeuroImage 92:381–397. doi:10.1016/j.neuroimage.2014.01.060",
    "Zeiler and Fergus 2014": "Zeiler MD, Fergus R (2014). Visualizing and understanding convolutional networks. "
    "European Conference on Computer Vision. arXiv:1311.2901",
}


def references_in(*paragraphs: str) -> list[str]:
    """The full reference of each work that these paragraphs cite, as "(Rubin 1981)" or as "Rubin (1981)"."""
    text = " ".join(paragraphs).replace("(", "")
    return [reference for citation, reference in REFERENCES.items() if citation in text]
