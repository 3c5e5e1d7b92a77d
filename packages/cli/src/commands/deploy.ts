import { Option, type Command } from 'commander';
import {
  parseCores,
  parseCount,
  parseCronSchedule,
  parseDnsLabel,
  parseDnsSubdomain,
  parseImageReference,
  parseSeconds,
  parseSize,
  parseTimeZone,
  repeatable,
} from '../deploy/arguments.js';
import type { DeployOptions } from '../deploy/options.js';
import { withTargetOptions } from '../target/options.js';

/** The options, under their headings in the help. */
function optionGroups(): Record<string, Option[]> {
  const cronJob = [
    new Option('--schedule <cron>', 'when it runs').default('0 * * * *').argParser(parseCronSchedule),
    new Option('--time-zone <zone>', "the schedule's time zone").default('UTC').argParser(parseTimeZone),
    new Option('--deadline <duration>', 'when a run that has not ended is stopped')
      .default(parseSeconds('12h'), '12h')
      .argParser(parseSeconds),
  ];
  const dataVolume = [
    new Option(
      '--data <size>',
      'run in a persistent volume that keeps a DuckDB file (default: 10Gi, if the pipeline has one)',
    ).argParser(parseSize),
    new Option('--no-data', 'give it no such volume'),
  ];
  return {
    'Options:': [
      new Option('--name <name>', 'of the workload (default: from --pipeline, or from package.json)'),
      new Option('--namespace <name>', 'the Kubernetes namespace').argParser(parseDnsLabel),
      new Option('--image <reference>', 'the image that the pods run (default: NAME:latest)').argParser(
        parseImageReference,
      ),
      new Option(
        '--secret <name>',
        'a Secret whose keys become environment variables; repeatable (default: NAME, if it exists)',
      ).argParser(repeatable(parseDnsSubdomain)),
      // `--env` is checked later, since the parser's own message would quote a value that may be a secret.
      new Option('--env <NAME=VALUE>', 'an environment variable that is no secret; repeatable').argParser(
        repeatable(String),
      ),
      new Option('--service-account <name>', "the pods' service account").argParser(parseDnsSubdomain),
      new Option('--output <folder>', 'where the manifests go').default('k8s'),
      new Option('--no-dockerfile', 'write only the manifests'),
      new Option('--force', 'overwrite files that were edited, or that this command did not write'),
      new Option('--json', 'print the result as JSON'),
    ],
    'A CronJob, by default:': cronJob.map((option) => option.conflicts(['workers', 'follow'])),
    'A Deployment that keeps running:': [
      new Option('--follow', 'one pod, for a program that calls pipeline.follow()').conflicts('workers'),
    ],
    'For a CronJob, or with --follow:': dataVolume.map((option) => option.conflicts('workers')),
    'A Deployment of Temporal workers:': [
      new Option('--workers <count>', 'how many').argParser(parseCount),
      new Option('--temporal-address <host:port>', 'sets TEMPORAL_ADDRESS'),
      new Option('--temporal-namespace <name>', 'sets TEMPORAL_NAMESPACE'),
      new Option('--task-queue <name>', 'sets MILLRACE_TASK_QUEUE'),
      new Option('--staging-url <url>', 'sets MILLRACE_STAGING_URL'),
    ],
    'The size of a pod, by default from the last trace:': [
      new Option('--run <id>', 'take the trace of this run'),
      new Option('--cpu <cores>', 'such as 2 or 500m').argParser(parseCores),
      new Option('--memory <size>', 'such as 2Gi').argParser(parseSize),
      new Option('--scratch <size>', 'the volume of the working folder').argParser(parseSize),
      new Option('--persistent', 'put the working folder on a persistent volume, not an emptyDir'),
      new Option('--storage-class <name>', 'of the persistent volumes').argParser(parseDnsSubdomain),
    ],
  };
}

export function addDeploy(program: Command): void {
  const command = program
    .command('deploy')
    .description('write what runs the pipeline in production')
    .command('kubernetes')
    .description('write a Dockerfile and manifests, for a CronJob or a Deployment; contacts no cluster')
    .argument('[module]', "the pipeline's program, or the module that the workers serve", 'pipeline.ts');
  for (const [heading, options] of Object.entries(optionGroups()))
    for (const option of options) command.addOption(option.helpGroup(heading));
  withTargetOptions(command, { readsConfig: false }).action(async (module: string, options: DeployOptions) => {
    const { deploy } = await import('../deploy/index.js');
    await deploy(module, options);
  });
}
