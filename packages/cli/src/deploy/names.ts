import { createHash } from 'node:crypto';
import { usageError } from '../errors.js';
import { isDnsLabel } from './arguments.js';
import type { DeployOptions } from './options.js';

/** A name is also a label's value, of 63 characters at most. A CronJob adds 11 to name its jobs. */
const MAX_NAME_LENGTH = { CronJob: 52, Deployment: 63 };

export type WorkloadKind = keyof typeof MAX_NAME_LENGTH;

/** What the pods do: run on a schedule, follow their sources, or work for Temporal. */
export type WorkloadRole = 'run' | 'follow' | 'worker';

export function findRole({ follow, workers }: DeployOptions): WorkloadRole {
  if (follow) return 'follow';
  return workers === undefined ? 'run' : 'worker';
}

/** Turns any text into a name that both kinds can have. Texts that differ only in what is cut off still differ. */
function toValidName(text: string): string {
  const slug = text
    .toLowerCase()
    .replace(/[^a-z0-9]+/g, '-')
    .replace(/^-|-$/g, '');
  if (isDnsLabel(slug, MAX_NAME_LENGTH.CronJob)) return slug;
  const hash = createHash('sha256').update(text).digest('hex').slice(0, 6);
  const start = slug.slice(0, MAX_NAME_LENGTH.CronJob - hash.length - 1).replace(/-$/, '');
  return `${start || 'pipeline'}-${hash}`;
}

export function workloadName(kind: WorkloadKind, { name, pipeline }: DeployOptions, packageName: string): string {
  if (name === undefined) return toValidName(pipeline ?? packageName);
  if (isDnsLabel(name, MAX_NAME_LENGTH[kind])) return name;
  throw usageError(
    `The name of a ${kind} is at most ${MAX_NAME_LENGTH[kind]} lower-case letters, digits and inner hyphens. ` +
      `Try --name ${toValidName(name)}.`,
  );
}
