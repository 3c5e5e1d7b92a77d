import { systemErrorCode } from '@millrace/core';
import type * as OpenTelemetry from '@opentelemetry/api';
import { createRequire } from 'node:module';

export type OpenTelemetryApi = typeof OpenTelemetry;

/** Where every 1.x copy of the API keeps what an SDK has registered. */
const REGISTRY = Symbol.for('opentelemetry.js.api.1');

/** Without a provider, spans or metrics would go nowhere, so the API is not even looked for. */
export function findApi(provider: 'trace' | 'metrics'): OpenTelemetryApi | undefined {
  if (!(globalThis as { [REGISTRY]?: Record<string, unknown> })[REGISTRY]?.[provider]) return undefined;
  try {
    const require = createRequire(import.meta.url);
    return require('@opentelemetry/api') as OpenTelemetryApi;
  } catch (error) {
    // An agent may have brought a copy of its own, out of our reach.
    if (systemErrorCode(error) === 'MODULE_NOT_FOUND') return undefined;
    throw error;
  }
}
