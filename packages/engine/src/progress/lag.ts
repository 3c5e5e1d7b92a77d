// Reports how far change logs are behind, as an OpenTelemetry gauge.
import type * as OpenTelemetry from '@opentelemetry/api';
import { findApi } from './open-telemetry.js';

interface ReachedTime {
  readonly attributes: OpenTelemetry.Attributes;
  /** The source's time that the destination shows, on this process's clock. */
  readonly timeMs: number;
}

/** By the meter provider, which a program may replace, and then by pipeline and resource. */
const reachedTimes = new WeakMap<OpenTelemetry.MeterProvider, Map<string, ReachedTime>>();

/** The lag is worked out when it is collected, so it goes on rising while a pipeline is stuck or cannot connect. */
function startGauge(provider: OpenTelemetry.MeterProvider): Map<string, ReachedTime> {
  const times = new Map<string, ReachedTime>();
  const description = "The age of the source's state that the destination shows";
  const gauge = provider.getMeter('millrace').createObservableGauge('millrace.lag', { unit: 's', description });
  gauge.addCallback((result) => {
    for (const { attributes, timeMs } of times.values()) result.observe((Date.now() - timeMs) / 1000, attributes);
  });
  reachedTimes.set(provider, times);
  return times;
}

export function recordLag(pipeline: string, resource: string, seconds: number): void {
  const provider = findApi('metrics')?.metrics.getMeterProvider();
  if (!provider) return;
  const times = reachedTimes.get(provider) ?? startGauge(provider);
  const attributes = { 'millrace.pipeline': pipeline, 'millrace.resource': resource };
  times.set(JSON.stringify(attributes), { attributes, timeMs: Date.now() - seconds * 1000 });
}
