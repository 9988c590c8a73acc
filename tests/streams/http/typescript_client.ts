// Uses the types that openapi-typescript makes of /openapi.json, with its default options.
import createClient from "openapi-fetch";
import type { paths } from "./ogive.js";

export async function run(baseUrl: string) {
  const ogive = createClient<paths>({ baseUrl });
  const minimal = await ogive.POST("/v1/responses", { body: { subject: "org/ada", score: 1 } });
  if (minimal.error) throw new Error(minimal.error.error);
  await ogive.POST("/v1/responses", { body: [{ subject: "org/ada", score: false, tags: { language: "ko" } }] });

  // @ts-expect-error: a response needs its subject
  const refused = await ogive.POST("/v1/responses", { body: { score: 1 } });

  const path = { scale: "default", subject: "org/ada" };
  const summary = await ogive.GET("/v1/scales/{scale}/subjects/{subject}", { params: { path } });
  if (summary.error) throw new Error(summary.error.error);
  return {
    sequences: [minimal.data].flat().map((decision) => decision.sequence),
    refusedField: refused.error?.field,
    responses: summary.data.responses,
    versions: Object.keys(summary.data.versions), // always sent, so it needs no check
  };
}
