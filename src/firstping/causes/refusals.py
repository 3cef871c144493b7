"""Short pages for what firstping says of its own work. None of these has a rule."""

from firstping.causes.cause import Cause

_PAGES = {
    "aws-credentials": ("AWS credentials are missing, expired or rejected.", "Run `aws configure` or `aws sso login`."),
    "aws-error": ("AWS refused a call, for a reason that it gives.", "Mend that, and run the same command again."),
    "aws-region": ("No usable AWS region is set.", "Pass --region, or set one with `aws configure`."),
    "aws-role": (
        "SageMaker runs the container as an IAM role, and there is none that it can assume.",
        "Pass --role with a role that trusts sagemaker.amazonaws.com and may read the bucket.",
    ),
    "chat-template-invalid": (
        "The chat template does not compile, or fails on an ordinary conversation.",
        "Mend the line that is named, or pass the template from training with --chat-template.",
    ),
    "config-invalid": ("A config or tokenizer file is missing or cannot be parsed.", "Mend it, or save it again."),
    "dtype-overflow": ("A weight is larger than float16 can hold.", "Build with --dtype bfloat16."),
    "endpoint-failed": ("SageMaker gave up on starting the endpoint.", "Mend what its log shows, and deploy again."),
    "endpoint-missing": ("Nothing answers to that name or URL.", "Check the name, --region and --profile."),
    "endpoint-not-ready": ("The endpoint exists, and is not in service.", "Wait, or deploy again if it has failed."),
    "endpoint-unread": ("Part of an endpoint could not be read, so it was not judged.", "Have Describe granted."),
    "engine-failed": ("The engine on this machine stopped.", "Mend what its last lines show."),
    "export-limits": (
        "An exported template or script cannot do something that `deploy` does.",
        "Do that step as the finding says, or use the other --format, or `deploy`.",
    ),
    "file-access": ("The system refused to read or write a file.", "Check the path and its permissions."),
    "fingerprint-invalid": ("The fingerprint's file is cut off or damaged.", "Record it again."),
    "fingerprint-stale": ("The fingerprint is not of this adapter's weights.", "Record it again after the last step."),
    "update": ("What an update in place does, or did.", "`firstping rollback NAME` returns to the release before."),
    "update-impossible": (
        "SageMaker cannot make this change to a running endpoint, or there is no release to return to.",
        "Deploy under another --name, move the callers over, and delete the old endpoint.",
    ),
    "unverified": ("Nothing proves or disproves that this is the fine-tune.", "Record a fingerprint in training."),
    "verify-limits": ("A verdict proves less than it might.", "Record a fingerprint in training, and serve with vLLM."),
    "format-too-new": ("A later firstping wrote this.", "Install that release, or a later one."),
    "idle": ("An endpoint is billed, and gets no requests.", "Delete it, or deploy with --min-instances 0."),
    "instance-unknown": ("The instance type is not in firstping's table.", "Take the nearest one that is suggested."),
    "internal-error": ("firstping has a bug.", "Report it, with the output under FIRSTPING_DEBUG=1."),
    "interrupted": ("The command was stopped.", "Run it again: it resumes."),
    "kept-setting": (
        "An update keeps the options that the endpoint was given before, and its image and instance while they fit.",
        "Give the option anew, or drop it with --no-OPTION.",
    ),
    "kms-key": (
        "S3 and SageMaker take only an enabled, symmetric encryption key of their own region.",
        "Name such a key with --kms-key, by its id, ARN or alias.",
    ),
    "leftovers": (
        "Something remains after a failure, or was kept on purpose. It may be billed.",
        "Run the same command again to finish, or remove it with the command that is shown.",
    ),
    "log-unreadable": ("The log is empty, binary, or may not be read.", "Give it as text in UTF-8."),
    "symptom": ("A line that every failure gives, whatever its cause.", "Look at the finding above it."),
    "unrecognised": ("The log shows no cause that firstping knows.", "Share the report that `diagnose` prints."),
    "model-error": ("The container rejected a request, or failed on it.", "Mend what its answer names."),
    "name-taken": ("An endpoint of that name exists, and is not this deployment.", "Choose another --name."),
    "network": ("The Hub or AWS could not be reached.", "Run the same command again: it resumes."),
    "not-confirmed": ("firstping asks before it spends or deletes, and had no yes.", "Answer yes, or pass --yes."),
    "offline": ("The work needs the Hub or AWS, which may not be called.", "Drop --offline, or download it first."),
    "secret-in-file": ("A template, a tokenizer, code or a probe holds a token or key.", "Take it out, and revoke it."),
    "output-exists": ("The output is in use.", "Choose another, or replace an earlier build with --overwrite."),
    "pickle-unsafe": (
        "A .bin file names Python objects other than tensors, and loading those could run code.",
        "If you trust it, load it yourself and save only its tensors.",
    ),
    "port-taken": ("Another program listens on that port.", "Choose another with --port, or leave that out."),
    "price": ("Today's price was not read, so a dated one is shown.", "Have pricing:GetProducts granted."),
    "private-probes": ("A fingerprint holds your own texts, and goes with the model.", "Record one without probes."),
    "remote-failed": ("A remote build's job ended before the artifact was whole.", "Run it again: it resumes."),
    "remote-limits": ("A remote build cannot help with this, or cannot honour it.", "Do what the finding says."),
    "reply-cut-off": ("The reply reached its token limit.", "Raise --max-tokens. If it never ends, see eos-mismatch."),
    "reply-in-reasoning": (
        "The reasoning parser took the whole reply for reasoning, and left `content` empty.",
        "Deploy with --env SM_VLLM_REASONING_PARSER=false.",
    ),
    "s3-bucket": ("The bucket is absent, in another region, or another account's.", "Name another with --bucket."),
    "script-unreadable": (
        "No deployment could be read from the script.",
        "Mend the line that is named, or give the settings as --image, --instance and --env.",
    ),
    "source-changed": ("A file changed while it was being read.", "Wait until it is finished, and run it again."),
    "source-missing": (
        "The SOURCE is no folder, archive, Hub repository, training job or model package that can be seen.",
        "Check its spelling, and the region.",
    ),
    "source-not-ready": (
        "The training job is running, failed or was stopped, or the model package is not approved.",
        "Wait, train again or approve it. To use its files all the same, name their s3:// URI.",
    ),
    "source-restricted": (
        "AWS hides the weights, as it does for Amazon Nova and for Marketplace packages.",
        "Deploy such a model with AWS's own tools.",
    ),
    "job-setting": (
        "A new endpoint takes its training job's KMS key, VPC and network isolation, and its role if need be.",
        "Give the option yourself, or drop it with --no-OPTION.",
    ),
    "trained-on": (
        "A merge depends on whether training quantized the base, and the records of that are missing or disagree.",
        "Pass --trained-on nf4, fp4, int8 or 16bit.",
    ),
    "untested": (
        "AWS does not test the image on that instance.",
        "Pass --instance.",
    ),
    "vpc": (
        "An endpoint in a VPC needs subnets in two zones, free addresses, that VPC's groups, and a route to S3.",
        "Mend what is named. A gateway endpoint for S3 is free, and the artifact needs nothing from the Hub.",
    ),
    "usage": ("The call itself is wrong.", "See the command's --help."),
}

REFUSALS = {
    slug: Cause(slug=slug, summary=what, explanation="", remedy=remedy) for slug, (what, remedy) in _PAGES.items()
}
