(* SPDX-License-Identifier: MIT OR GPL-2.0-only *)
(* Gives the model what the engines were given, and expects the same slots, frames and releases. *)
open Slots
open Exchanges
open Replay

let slot_name = function
  | Request -> "request slots"
  | Reply -> "reply slots"
  | Continuation -> "continuation slots"
  | Late -> "late slots"
  | Close -> "closing slots"

let run (scenario : Log.scenario) schedule limit =
  let rings = rings_of scenario and n = scenario.connections in
  let flows = count_to n in
  let filler =
    Filler.fillers schedule
      {
        written = (fun s f _ _ -> (rings.ring s f).written);
        indicated =
          (fun f exchange _ _ ->
            let ring = rings.ring Server f in
            if ring.exchange = exchange then ring.indicated else 0);
      }
  in
  let tunnel = start schedule (scenario.up Client) (scenario.up Server) in
  let world = ref Door.{ shown = (tunnel, Load.empty_line); hidden = filler.empty; door = [] } in
  let happen events = world := Door.steps (Load.admitting schedule limit) filler events !world in
  let public () = fst !world.shown and waiting () = (snd !world.shown).waiting in
  let stream s f = Filler.stream_at !world.hidden s f in
  let slots = Hashtbl.create 64 and ended = Hashtbl.create 8 in

  let take s = function
    | Log.Acked f -> happen (Host.on_ack s f)
    | Log.Arrived number ->
        let h, _ = Hashtbl.find slots (peer s, number) in
        happen (Host.on_cell s h.h_flow h.h_part h.h_slot)
  in
  let check_fresh s (cell : Log.cell) h =
    expect
      (cell.kind = Some h.h_kind && cell.part = h.h_part && cell.cells = h.h_cells
     && cell.more = h.h_more)
      "a slot's header differs";
    let mark = (stream s h.h_flow).out.frames h.h_part h.h_slot in
    if cell.fin then Hashtbl.replace ended (s, h.h_flow) ();
    expect
      (h.h_kind = Close || mark = Marks.mark cell.upto (Hashtbl.mem ended (s, h.h_flow)))
      "a slot's bytes or FIN differ";
    count (slot_name h.h_kind);
    Hashtbl.add slots (s, cell.slot) (h, cell)
  in
  let send s (floor, (cell : Log.cell)) =
    let before = (public ()).net in
    match Hashtbl.find_opt slots (s, cell.slot) with
    | Some (h, first) ->
        happen [ Resend (s, h.h_flow, h.h_part, h.h_slot) ];
        expect (sent_between before (public ()).net = Again h && cell = first) "a repeat differs";
        count "repeated slots"
    | None -> (
        happen (Host.turn s floor cell.flow);
        match sent_between before (public ()).net with
        | Fresh h -> check_fresh s cell h
        | _ -> assert false)
  in
  let check_end s f =
    let x = at_end (public ()) s f and given = (stream s f).inc.given in
    expect (Marks.connected (Filler.latest given) = rings.released s f) "the releases differ";
    count_if (given <> [] && fst (List.hd given) = time (public ())) "releases";
    count_if (is_due x.tx.src (time (public ()))) "epochs with a slot held back";
    count_if (x.tx.next <> None && x.tx.src.left = 0) "epochs with a part held back";
    count_if (s = Server && x.go.watched) "epochs with an idle server"
  in
  each_epoch scenario (fun e ->
      let s = e.side in
      rings.update e;
      happen [ Wait (e.time - time (public ())) ];
      List.iter (take s) e.inputs;
      let looked = looking (public ()) s in
      happen (Host.timers s n);
      Option.iter (fun room -> happen [ Window (s, room) ]) e.room;
      List.iter (send s) e.sent;
      let before = (public ()).net in
      happen (List.concat_map (Host.turn s 0) flows);
      expect_no_slot before (public ()).net;
      happen (Host.finish s n looked);
      if s = Server then happen (List.map (fun f -> Release (s, f)) (waiting ()));
      count_if (s = Server && waiting () <> []) "epochs with a request in line";
      List.iter (check_end s) flows)
