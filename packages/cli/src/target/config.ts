// Finds the project's `millrace.config.ts`, and the pipelines in it that a command is about.
import { isRecord } from '@millrace/core';
import type { ConfiguredPipeline, ProjectConfig } from '@millrace/sdk';
import { existsSync } from 'node:fs';
import { resolve } from 'node:path';
import { usageError } from '../errors.js';
import { importExport } from './module.js';
import type { TargetOptions } from './options.js';

const CONFIG_FILES = ['ts', 'mts', 'js', 'mjs'].map((extension) => `millrace.config.${extension}`);

const isConfig = (value: unknown): value is ProjectConfig =>
  isRecord(value) && Array.isArray(value['names']) && typeof value['pipeline'] === 'function';

/** Only the current folder counts, since the config's paths, `.env` and the working folder are relative to it. */
export const findConfigFile = (): string | undefined => CONFIG_FILES.find((name) => existsSync(name));

const noConfigMessage = (): string =>
  `There is no millrace.config.ts in ${resolve()}. Run this in the project's folder, or write that file with: ` +
  'export default defineConfig({ pipelines: { NAME: { source, destination } } })';

const importConfig = (file: string): Promise<ProjectConfig> =>
  importExport(file, isConfig, 'config', noConfigMessage());

/** Gives the named pipeline of the config, or its only one. */
export async function requireConfigured(
  name: string | undefined,
  env: string | undefined,
): Promise<ConfiguredPipeline> {
  const file = findConfigFile();
  if (file === undefined) throw usageError(noConfigMessage());
  const config = await importConfig(file);
  const picked = name ?? (config.names.length === 1 ? config.names[0] : undefined);
  if (picked === undefined) throw usageError(`${file} has several pipelines. Name one of: ${config.names.join(', ')}.`);
  return config.pipeline(picked, { env });
}

/**
 * Gives the config's pipelines that the options leave. There are none without a config, if the options name a
 * destination themselves, or for a pipeline that only the working folder knows.
 */
export async function listConfigured(options: TargetOptions): Promise<ConfiguredPipeline[]> {
  const { duckdb, destination, pipeline, env } = options;
  if (duckdb !== undefined || destination !== undefined) return [];
  const file = findConfigFile();
  if (file === undefined && env !== undefined) throw usageError(noConfigMessage());
  if (file === undefined) return [];
  const config = await importConfig(file);
  if (pipeline === undefined) return config.names.map((name) => config.pipeline(name, { env }));
  // The working folder knows no environments, so it could only guess which destination is meant.
  const hasEnvironment = env !== undefined || Boolean(process.env.MILLRACE_ENV);
  return config.names.includes(pipeline) || hasEnvironment ? [config.pipeline(pipeline, { env })] : [];
}
