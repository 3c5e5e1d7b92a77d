// The variables that the user gives a pod. They are written into the manifest, so none may be a secret.
import { resolveSettings, type SettingOptions, type Settings } from '@millrace/core';
import { refusal } from '../target/find.js';
import type { DeployOptions } from './options.js';

export type Environment = Readonly<Record<string, string>>;

const SECRET_NAME =
  /(SECRET|TOKEN|PASSWORD|PASSWD|PASSPHRASE|CREDENTIALS|CONNECTION_STRING|KEY_DATA|(API|ACCESS|ACCOUNT|PRIVATE|SECRET)_?KEY)$/i;
/** A URL's password, or a parameter that signs in. */
const SECRET_VALUE = /:\/\/[^/@:]*:.*@|(^|[?&; ])[\w-]*(password|secret|token|signature|sig|key)=/i;
const FOLLOWS_OPTION: Environment = {
  MILLRACE_CPU_LIMIT: '--cpu',
  MILLRACE_MEMORY_LIMIT: '--memory',
  MILLRACE_STORAGE_LIMIT: '--scratch',
  MILLRACE_WORK_DIR: '--scratch',
};

function entryOf(text: string): [string, string] {
  const [, name, value] = /^([A-Za-z_][\w.-]*)=(.*)$/s.exec(text) ?? [];
  if (name === undefined) throw refusal('--env takes NAME=VALUE, with a name of letters, digits and underscores.');
  if (Object.hasOwn(FOLLOWS_OPTION, name))
    throw refusal(`${name} is set to fit the pod. Give ${FOLLOWS_OPTION[name]} instead.`);
  return [name, value!];
}

export function givenEnvironment({
  env = [],
  workers,
  temporalAddress,
  temporalNamespace,
  taskQueue,
  stagingUrl,
}: DeployOptions): Environment {
  const temporal = {
    TEMPORAL_ADDRESS: temporalAddress,
    TEMPORAL_NAMESPACE: temporalNamespace,
    MILLRACE_TASK_QUEUE: taskQueue,
    MILLRACE_STAGING_URL: stagingUrl,
  };
  const forWorkers = Object.entries(temporal).filter((entry): entry is [string, string] => entry[1] !== undefined);
  if (workers === undefined && forWorkers.length > 0)
    throw refusal(
      `${forWorkers[0]![0]} is for Temporal workers. Add --workers with their number, or give it with --env.`,
    );
  const entries = [...env.map(entryOf), ...forWorkers];
  const [secret] =
    entries.find(([name, value]) => (SECRET_NAME.test(name) && !value.startsWith('/')) || SECRET_VALUE.test(value)) ??
    [];
  if (secret)
    throw refusal(
      `${secret} looks like a secret, and the manifest would show it. Leave it out here, and make it a key of the pod's Secret.`,
    );
  return Object.fromEntries(entries);
}

/** The settings that a run would have with these variables alone. It throws on one that the run would refuse. */
export function settingsUnder(environment: Environment, options: SettingOptions): Settings {
  const own = process.env;
  process.env = { ...environment };
  try {
    return resolveSettings(options);
  } finally {
    process.env = own;
  }
}
