// The variables that the user gives a pod. They are written into the manifest, so none may be a secret.
import { resolveSettings, type SettingOptions, type Settings } from '@millrace/core';
import { usageError } from '../errors.js';
import type { DeployOptions } from './options.js';

export type Environment = Readonly<Record<string, string>>;

const SECRET_NAME = /(SECRET|TOKEN|PASSWORD|PASSWD|PASSPHRASE|CREDENTIALS|CONNECTION_STRING)$/i;
const KEY_NAME = /(KEY_DATA|(API|ACCESS|ACCOUNT|PRIVATE|SECRET)_?KEY)$/i;
/** A URL's password, or a parameter that signs in. */
const SECRET_VALUE = /:\/\/[^/@:]*:.*@|(^|[?&; ])[\w-]*(password|secret|token|signature|sig|key)=/i;
/** The variables that are set to fit the pod, with the option that changes each. */
const RESERVED_VARIABLES: Environment = {
  MILLRACE_CPU_LIMIT: '--cpu',
  MILLRACE_MEMORY_LIMIT: '--memory',
  MILLRACE_STORAGE_LIMIT: '--scratch',
  MILLRACE_WORK_DIR: '--scratch',
};

function parseVariable(text: string): [string, string] {
  const [, name, value] = /^([A-Za-z_][\w.-]*)=(.*)$/s.exec(text) ?? [];
  if (name === undefined || value === undefined)
    throw usageError('--env takes NAME=VALUE, with a name of letters, digits and underscores.');
  if (Object.hasOwn(RESERVED_VARIABLES, name))
    throw usageError(`${name} is set to fit the pod. Give ${RESERVED_VARIABLES[name]} instead.`);
  return [name, value];
}

function looksLikeSecret(name: string, value: string): boolean {
  // A path only says where the secret is.
  const isNamedAsSecret = (SECRET_NAME.test(name) || KEY_NAME.test(name)) && !value.startsWith('/');
  return isNamedAsSecret || SECRET_VALUE.test(value);
}

export function parseEnvironment({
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
  const [workerVariable] = forWorkers.map(([name]) => name);
  if (workers === undefined && workerVariable !== undefined)
    throw usageError(
      `${workerVariable} is for Temporal workers. Add --workers with their number, or give it with --env.`,
    );
  const entries = [...env.map(parseVariable), ...forWorkers];
  for (const [name, value] of entries) {
    if (looksLikeSecret(name, value))
      throw usageError(
        `${name} looks like a secret, and the manifest would show it. ` +
          "Leave it out here, and make it a key of the pod's Secret.",
      );
  }
  return Object.fromEntries(entries);
}

/** Gives the settings of a run that has only these variables. Throws on one that the run would refuse. */
export function resolveSettingsWith(environment: Environment, options: SettingOptions): Settings {
  const own = process.env;
  process.env = { ...environment };
  try {
    return resolveSettings(options);
  } finally {
    process.env = own;
  }
}
