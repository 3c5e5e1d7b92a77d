import { pluralize } from '@millrace/core';
import { paragraphs, quoteForShell, section } from '../output/text.js';
import { formatQuantity } from '../trace/format.js';
import type { Workload } from './manifests.js';

function podLines({ sizing, dataBytes, options }: Workload): string[] {
  const { budgets } = sizing;
  const scratchKind = options.persistent ? 'persistent' : 'emptyDir';
  const rows: [resource: string, amount: string, note: string][] = [
    ['cpu', `${sizing.cpuRequest}, at most ${sizing.cpuLimit}`, `cpuLimit ${budgets.cpuLimit}`],
    ['memory', formatQuantity(sizing.memoryBytes), `memoryLimit ${formatQuantity(budgets.memoryLimit)}`],
    [
      'scratch',
      `${formatQuantity(sizing.scratchBytes)} ${scratchKind}`,
      `storageLimit ${formatQuantity(budgets.storageLimit)}`,
    ],
  ];
  if (dataBytes !== undefined)
    rows.push(['data', `${formatQuantity(dataBytes)} persistent`, 'keeps the files that the pipeline makes']);
  return rows.map(([resource, amount, note]) => `${resource.padEnd(9)}${amount.padEnd(19)} ${note}`);
}

function nextSteps({ name, image, options }: Workload, manifestPath: string): string[] {
  const steps = [`docker build --tag ${quoteForShell(image)} .`];
  if (options.image === undefined)
    steps.push('# For a cluster that pulls from a registry, run this command again with --image.');
  else steps.push(`docker push ${quoteForShell(image)}`);
  if (!options.secret) {
    const namespace = options.namespace ? ` --namespace ${options.namespace}` : '';
    steps.push(
      `kubectl create secret generic ${name}${namespace} --from-env-file=.env   # if the pipeline has secrets`,
    );
  }
  steps.push(`kubectl apply --filename ${quoteForShell(manifestPath)}`);
  return steps;
}

export function summaryLines(
  workload: Workload,
  files: readonly string[],
  manifestPath: string,
  runId: string | undefined,
): string[] {
  const { workers = 0, schedule, timeZone } = workload.options;
  const detail = {
    run: `which runs at "${schedule}" ${timeZone}`,
    follow: 'of one pod that keeps running',
    worker: `of ${pluralize(workers, 'worker')}`,
  }[workload.role];
  const basis = runId ? `by the trace of the run ${runId}` : 'with no trace to go by';
  return paragraphs(
    section(`Wrote the ${workload.kind} ${workload.name}, ${detail}:`, files),
    section(`Each pod, ${basis}:`, podLines(workload)),
    section('Next:', nextSteps(workload, manifestPath)),
  );
}
