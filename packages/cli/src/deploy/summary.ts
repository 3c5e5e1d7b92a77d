import { pluralize } from '@millrace/core';
import { paragraphs, section, shellWord } from '../output/text.js';
import { quantity } from '../trace/format.js';
import type { Workload } from './manifests.js';

/** `files` ends with the manifest. */
export function summaryLines(
  { kind, name, image, sizing, dataBytes, options }: Workload,
  files: readonly string[],
  runId: string | undefined,
): string[] {
  const { workers, schedule, timeZone, persistent, namespace, secret } = options;
  const { budgets } = sizing;
  const pod = [
    ['cpu', `${sizing.cpuRequest}, at most ${sizing.cpuLimit}`, `cpuLimit ${budgets.cpuLimit}`],
    ['memory', quantity(sizing.memoryBytes), `memoryLimit ${quantity(budgets.memoryLimit)}`],
    [
      'scratch',
      `${quantity(sizing.scratchBytes)} ${persistent ? 'persistent' : 'emptyDir'}`,
      `storageLimit ${quantity(budgets.storageLimit)}`,
    ],
    ...(dataBytes === undefined
      ? []
      : [['data', `${quantity(dataBytes)} persistent`, 'keeps the files that the pipeline makes']]),
  ];
  const steps = [
    `docker build --tag ${shellWord(image)} .`,
    ...(options.image === undefined
      ? ['# For a cluster that pulls from a registry, run this command again with --image.']
      : [`docker push ${shellWord(image)}`]),
    ...(secret
      ? []
      : [
          `kubectl create secret generic ${name}${namespace ? ` --namespace ${namespace}` : ''} --from-env-file=.env   # if the pipeline has secrets`,
        ]),
    `kubectl apply --filename ${shellWord(files.at(-1)!)}`,
  ];
  return paragraphs(
    section(
      `Wrote the ${kind} ${name}, ${workers === undefined ? `which runs at "${schedule}" ${timeZone}` : `of ${pluralize(workers, 'worker')}`}:`,
      files,
    ),
    section(
      runId ? `Each pod, by the trace of the run ${runId}:` : 'Each pod, with no trace to go by:',
      pod.map(([what, amount, note]) => `${what!.padEnd(9)}${amount!.padEnd(19)} ${note}`),
    ),
    section('Next:', steps),
  );
}
