import { createHash } from 'node:crypto';
import { refusal } from '../target/find.js';
import { isDnsLabel } from './arguments.js';
import type { DeployOptions } from './options.js';

/** A name is also a label's value, of 63 characters at most. A CronJob adds 11 to name its jobs. */
const LONGEST = { CronJob: 52, Deployment: 63 };

export type Kind = keyof typeof LONGEST;

/** Any text as a name that both kinds can have. Texts that differ only in what is cut off still differ. */
function nameFrom(text: string): string {
  const slug = text
    .toLowerCase()
    .replace(/[^a-z0-9]+/g, '-')
    .replace(/^-|-$/g, '');
  if (isDnsLabel(slug, LONGEST.CronJob)) return slug;
  const hash = createHash('sha256').update(text).digest('hex').slice(0, 6);
  return `${slug.slice(0, LONGEST.CronJob - hash.length - 1).replace(/-$/, '') || 'pipeline'}-${hash}`;
}

export function workloadName(kind: Kind, { name, pipeline }: DeployOptions, packageName: string): string {
  if (name === undefined) return nameFrom(pipeline ?? packageName);
  if (isDnsLabel(name, LONGEST[kind])) return name;
  throw refusal(
    `The name of a ${kind} is at most ${LONGEST[kind]} lower-case letters, digits and inner hyphens. Try --name ${nameFrom(name)}.`,
  );
}
