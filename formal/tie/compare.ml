(* SPDX-License-Identifier: MIT OR GPL-2.0-only *)
(* usage: record FIRST_SEED COUNT | compare. Stops at the first difference; else prints a tally. *)

let compare (scenario : Log.scenario) =
  let repeats () = Option.map ( ! ) (Hashtbl.find_opt Replay.tally "repeated slots") in
  let before = repeats () in
  (try
     match scenario.shape with
     | Of_exchanges (schedule, limit) -> Replay_exchanges.run scenario schedule limit
     | Of_cover schedule -> Replay_cover.run scenario schedule
     | Of_visits schedule -> Replay_visits.run scenario schedule
   with Replay.Differs what ->
     Printf.printf "DIFFERS: seed %d, %s\n" scenario.seed what;
     exit 1);
  Replay.count "scenarios";
  Replay.count_if (repeats () <> before) "scenarios that repeated a slot"

let () =
  try
    while true do
      compare (Log.next ())
    done
  with End_of_file ->
    Hashtbl.to_seq Replay.tally |> List.of_seq |> List.sort Stdlib.compare
    |> List.iter (fun (name, n) -> Printf.printf "%s: %d\n" name !n)
