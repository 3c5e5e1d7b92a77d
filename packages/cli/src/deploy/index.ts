import type { Trace } from '@millrace/core';
import { join } from 'node:path';
import { printable, printJson, printLines } from '../output/text.js';
import { refusal, workDirOf } from '../target/find.js';
import { findRuns, tracedRuns } from '../target/runs.js';
import { givenEnvironment, type Environment } from './environment.js';
import { dockerfile, dockerignore } from './image.js';
import { localData } from './local-data.js';
import { manifestsOf, type Workload } from './manifests.js';
import { workloadName } from './names.js';
import type { DeployOptions } from './options.js';
import { insideProject, readProject } from './project.js';
import { sizePod } from './sizing.js';
import { summaryLines } from './summary.js';
import { writeFiles } from './write-files.js';
import { toYaml } from './yaml-text.js';

async function traceFor(options: DeployOptions): Promise<Trace | undefined> {
  const runs = options.run === undefined ? await tracedRuns(options) : await findRuns(options);
  return runs?.pick(options.run).read();
}

function workerWarnings({ workers, secret }: DeployOptions, environment: Environment): string[] {
  if (workers === undefined) return [];
  const { TEMPORAL_ADDRESS: address, MILLRACE_STAGING_URL: staging } = environment;
  const warnings = [];
  if (address === undefined && secret === undefined)
    warnings.push(
      "The manifest has no address of Temporal. Give --temporal-address, unless the code or the pod's Secret has it.",
    );
  if (staging !== undefined && !/^(?!file:)\w+:\/\//.test(staging))
    warnings.push(
      'The staging URL is a local folder, but workers share no disk. Give a bucket, such as s3://bucket/staging.',
    );
  return warnings;
}

export async function deploy(module: string, options: DeployOptions): Promise<void> {
  const project = readProject(module);
  const kind = options.workers === undefined ? 'CronJob' : 'Deployment';
  const name = workloadName(kind, options, project.name);
  const environment = givenEnvironment(options);
  const trace = await traceFor(options);
  const data = localData(trace, project, options);
  if (options.storageClass !== undefined && !options.persistent && data.bytes === undefined)
    throw refusal('No volume would have that --storage-class. Add --persistent or --data.');
  const { sizing, warnings: sizeWarnings } = sizePod(trace, project, options, environment);
  const workload: Workload = {
    kind,
    name,
    image: options.image ?? `${name}:latest`,
    project,
    sizing,
    environment,
    dataBytes: data.bytes,
    options,
  };

  const files = new Map<string, string>();
  if (options.dockerfile) {
    // A folder that holds the module must go into the image, whatever else it holds.
    const generated = [data.path, insideProject(workDirOf(options))].filter(
      (path): path is string => !!path && !project.module.startsWith(`./${path}/`),
    );
    files
      .set('Dockerfile', dockerfile(project))
      .set('.dockerignore', dockerignore(generated.filter((path) => !/(^|\/)\.millrace$|\.duckdb$/.test(path))));
  }
  files.set(
    join(options.output, `${name}-${kind === 'CronJob' ? 'cronjob' : 'workers'}.yaml`),
    toYaml(manifestsOf(workload)),
  );
  writeFiles(files, options.force ?? false);

  const paths = [...files.keys()];
  const warnings = [
    ...(options.dockerfile ? project.warnings : []),
    ...sizeWarnings,
    ...data.warnings,
    ...workerWarnings(options, environment),
  ];
  const { budgets, ...pod } = sizing;
  if (options.json)
    printJson({
      kind,
      name,
      image: workload.image,
      files: paths,
      runId: trace?.runId,
      pod: { ...pod, dataBytes: data.bytes },
      budgets,
      warnings,
    });
  else printLines(summaryLines(workload, paths, trace?.runId));
  for (const warning of warnings) console.error(`warning: ${printable(warning)}`);
}
