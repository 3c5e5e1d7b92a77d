import type { TargetOptions } from '../target/options.js';

/** The options of `deploy kubernetes`, after parsing. Sizes are in bytes. */
export interface DeployOptions extends Omit<TargetOptions, 'env'> {
  name?: string;
  namespace?: string;
  image?: string;
  secret?: string[];
  env?: string[];
  serviceAccount?: string;
  output: string;
  dockerfile: boolean;
  force?: boolean;
  json?: boolean;
  schedule: string;
  timeZone: string;
  /** In seconds. */
  deadline: number;
  data?: number | false;
  follow?: boolean;
  workers?: number;
  temporalAddress?: string;
  temporalNamespace?: string;
  taskQueue?: string;
  stagingUrl?: string;
  run?: string;
  cpu?: number;
  memory?: number;
  scratch?: number;
  persistent?: boolean;
  storageClass?: string;
}
