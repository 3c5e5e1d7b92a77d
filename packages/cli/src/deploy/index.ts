import type { Trace } from '@millrace/core';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { usageError } from '../errors.js';
import { printJson } from '../output/json.js';
import { printLines, printWarning } from '../output/text.js';
import { resolveWorkDir } from '../target/candidates.js';
import { findRuns, requireRuns } from '../target/runs.js';
import { parseEnvironment, type Environment } from './environment.js';
import { dockerfile, dockerignore } from './image.js';
import { planLocalData } from './local-data.js';
import { buildManifests, type Workload } from './manifests.js';
import { findRole, workloadName, type WorkloadRole } from './names.js';
import type { DeployOptions } from './options.js';
import { insideProject, readProject, type Project } from './project.js';
import { sizePod } from './sizing.js';
import { summaryLines } from './summary.js';
import { writeFiles } from './write-files.js';
import { toYaml } from './yaml-text.js';

const FILE_SUFFIXES: Record<WorkloadRole, string> = { run: 'cronjob', follow: 'follow', worker: 'workers' };

async function findTrace(options: DeployOptions): Promise<Trace | undefined> {
  // Its own `--env` sets variables. The config is not imported, since its secrets may exist only in the cluster.
  const target = { ...options, env: undefined };
  const runs = options.run === undefined ? (await findRuns(target, [])).runs : await requireRuns(target, []);
  return runs?.pick(options.run).read();
}

function workerWarnings({ workers, secret }: DeployOptions, environment: Environment): string[] {
  if (workers === undefined) return [];
  const { TEMPORAL_ADDRESS: address, MILLRACE_STAGING_URL: staging } = environment;
  const warnings: string[] = [];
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

function followWarnings(role: WorkloadRole, { module }: Project): string[] {
  const follows = /\.follow\(/.test(readFileSync(module, 'utf8'));
  if (role === 'run' && follows)
    return [`${module} calls follow(), so its first job would never end. Add --follow to write a Deployment.`];
  if (role === 'follow' && !follows)
    return [`${module} does not seem to call follow(). If it ends, the Deployment starts it again at once.`];
  return [];
}

/** The paths that local runs wrote to, which must stay out of the image. */
function listGeneratedPaths(project: Project, dataPath: string | undefined, options: DeployOptions): string[] {
  const paths = [dataPath, insideProject(resolveWorkDir(options))];
  // A folder that holds the module must go into the image, whatever else it holds.
  const holdsModule = (path: string): boolean => project.module.startsWith(`./${path}/`);
  const isIgnoredAlready = (path: string): boolean => /(^|\/)\.millrace$|\.duckdb$/.test(path);
  return paths.filter((path): path is string => !!path && !holdsModule(path) && !isIgnoredAlready(path));
}

export async function deploy(module: string, options: DeployOptions): Promise<void> {
  const project = readProject(module);
  const role = findRole(options);
  const kind = role === 'run' ? 'CronJob' : 'Deployment';
  const name = workloadName(kind, options, project.name);
  const environment = parseEnvironment(options);
  const trace = await findTrace(options);
  const data = planLocalData(trace, project, options);
  if (options.storageClass !== undefined && !options.persistent && data.bytes === undefined)
    throw usageError('No volume would have that --storage-class. Add --persistent or --data.');
  const { sizing, warnings: sizeWarnings } = sizePod(trace, project, options, environment);
  const workload: Workload = {
    kind,
    role,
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
    files.set('Dockerfile', dockerfile(project));
    files.set('.dockerignore', dockerignore(listGeneratedPaths(project, data.path, options)));
  }
  const manifestPath = join(options.output, `${name}-${FILE_SUFFIXES[role]}.yaml`);
  files.set(manifestPath, toYaml(buildManifests(workload)));
  writeFiles(files, options.force ?? false);

  const paths = [...files.keys()];
  const warnings = [
    ...(options.dockerfile ? project.warnings : []),
    ...sizeWarnings,
    ...data.warnings,
    ...followWarnings(role, project),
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
  else printLines(summaryLines(workload, paths, manifestPath, trace?.runId));
  for (const warning of warnings) printWarning(warning);
}
