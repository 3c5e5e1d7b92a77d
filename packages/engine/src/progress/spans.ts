// Records a run and its stages as OpenTelemetry spans.
import type { ErrorCode, PipelineEvent, RunReport, Stage } from '@millrace/core';
import type * as OpenTelemetry from '@opentelemetry/api';
import { findApi, type OpenTelemetryApi } from './open-telemetry.js';
import { StatusTracker, type StartedEvent } from './status.js';

type SpanFailure = { code: ErrorCode; message: string };

interface OpenStage {
  readonly span: OpenTelemetry.Span;
  readonly stage: Stage;
  readonly resource: string;
  readonly loadId: string;
}

const totalRows = (tables: RunReport['tables']): number =>
  Object.values(tables).reduce((sum, { rows }) => sum + rows, 0);

class RunSpans {
  private readonly tracer: OpenTelemetry.Tracer;
  private readonly run: OpenTelemetry.Span;
  private readonly context: OpenTelemetry.Context;
  private readonly open = new Set<OpenStage>();
  private readonly failures: SpanFailure[] = [];

  constructor(
    private readonly api: OpenTelemetryApi,
    private readonly tracker: StatusTracker,
    { pipeline, destination, resources }: StartedEvent,
  ) {
    this.tracer = api.trace.getTracer('millrace');
    this.run = this.tracer.startSpan(`run ${pipeline}`, {
      attributes: {
        'millrace.pipeline': pipeline,
        'millrace.destination': destination,
        'millrace.resources': resources,
      },
    });
    this.context = api.trace.setSpan(api.context.active(), this.run);
  }

  note(event: PipelineEvent): void {
    this.tracker.note(event);
    switch (event.type) {
      case 'stage-started': {
        const { stage, resource, loadId } = event;
        const attributes = { 'millrace.stage': stage, 'millrace.resource': resource, 'millrace.load_id': loadId };
        const span = this.tracer.startSpan(`${stage} ${resource}`, { attributes }, this.context);
        this.open.add({ span, stage, resource, loadId });
        break;
      }
      case 'stage-finished':
        for (const each of this.open) if (each.loadId === event.loadId && each.stage === event.stage) this.end(each);
        break;
      case 'committed':
        for (const { span, loadId } of this.open)
          if (loadId === event.loadId) span.setAttribute('millrace.rows', totalRows(event.tables));
        break;
      case 'lag':
        this.run.setAttribute('millrace.lag_seconds', event.seconds);
        break;
      case 'retry':
        this.findSpan(event.resource).addEvent('retry', { 'millrace.attempt': event.attempt, message: event.message });
        break;
      case 'warning':
        this.findSpan(event.resource).addEvent('warning', {
          'millrace.resource': event.resource,
          message: event.message,
        });
        break;
      case 'failed':
        this.failures.push({ code: event.code, message: `${event.resource}: ${event.message}` });
        for (const each of this.open) this.end(each, event);
        break;
      case 'finished':
        this.finish(event.report, event.error ?? this.failures[0]);
    }
  }

  private findSpan(resource: string): OpenTelemetry.Span {
    return [...this.open].find((each) => each.resource === resource)?.span ?? this.run;
  }

  private mark(span: OpenTelemetry.Span, failure: SpanFailure | undefined): void {
    if (failure)
      span
        .setStatus({ code: this.api.SpanStatusCode.ERROR, message: failure.message })
        .setAttribute('error.type', failure.code);
  }

  private end(open: OpenStage, failure?: SpanFailure): void {
    const { span, stage } = open;
    if (stage === 'extract') span.setAttribute('millrace.rows', this.tracker.extractedRows);
    this.mark(span, failure);
    span.end();
    this.open.delete(open);
  }

  private finish({ tables, peakMemoryBytes, peakStorageBytes }: RunReport, failure: SpanFailure | undefined): void {
    for (const each of this.open) this.end(each, failure);
    this.run.setAttributes({
      'millrace.rows': totalRows(tables),
      'millrace.peak_memory_bytes': peakMemoryBytes,
      'millrace.peak_storage_bytes': peakStorageBytes,
    });
    this.mark(this.run, failure);
    this.run.end();
  }
}

/**
 * Starts a run's span under the caller's active one, if the program uses OpenTelemetry. Returns the listener for the
 * run's later events.
 */
export function recordSpans(started: StartedEvent, chunkedLoad: boolean): ((event: PipelineEvent) => void) | undefined {
  const api = findApi('trace');
  if (!api) return undefined;
  const spans = new RunSpans(api, new StatusTracker(started, chunkedLoad), started);
  return (event) => spans.note(event);
}
