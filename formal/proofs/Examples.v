(* SPDX-License-Identifier: MIT OR GPL-2.0-only *)
(*
 * A client fetches a page, whose size is secret, and when it has all of it, an image on a second
 * connection. The design delivers both and hides the size. Two shortcuts each give it away.
 *)
From Pacer.model Require Import Host.
From Pacer.proofs Require Import Scripted.

Definition site :=
  let usual := Build_timing 1 2 (Build_class 3 2 1) in
  {| epoch := 1; grid := 4; idle_step := 1000; payload := 100; max_part := 64;
     first := usual; usual := usual;
     classes id := if id =? 7 then Some (Build_class 3 8 1) else None |}.

(* Each flow has a request and its reply, and then an exchange of FINs. *)
Definition visit := {|
  exchanges f := match f with 1 | 2 => 2 | _ => 0 end;
  closes _ := true;
  class_id f k := match f, k with 1, 1 => 7 | _, _ => 0 end;
  not_before _ _ := 0;
  after f k := match f, k with 2, 1 => [(1, 1)] | _, _ => [] end
|}.

Definition bytes page s f := match s, f with Client, _ => 60 | Server, 1 => page | _, _ => 150 end.

Definition sizes_for page : sizes := fun s f k =>
  match N.min k (exchanges visit f) with 0 => 0 | k => mark (bytes page s f) (1 <? k) end.

Definition browsing page lag := scripted visit (sizes_for page) (fun _ _ _ => lag).
Definition small_and_quick := browsing 90 0.
Definition large_and_slow := browsing 800 3.

Lemma site_is_valid : valid site.
Proof.
  split; [reflexivity|]. intros k id. unfold class_of, timing_of. cbn.
  now destruct (k <=? 1), (id =? 7).
Qed.

Lemma visit_cases f k : k < exchanges visit f -> (f = 1 \/ f = 2) /\ (k = 0 \/ k = 1).
Proof. destruct f as [|[|[]|]]; cbn; lia. Qed.

Lemma visit_fits page : page = 90 \/ page = 800 -> messages_fit site visit (sizes_for page).
Proof.
  intro Page.
  assert (Stops : forall s f k, exchanges visit f <= k ->
                                sizes_for page s f (k + 1) = sizes_for page s f k).
  { intros. unfold sizes_for. now rewrite !N.min_r by lia. }
  constructor.
  - intros. unfold sizes_for. now rewrite N.min_0_l.
  - intros s f k. destruct (N.le_gt_cases (exchanges visit f) k) as [|K]; [now rewrite Stops|].
    now destruct Page as [-> | ->], s, (visit_cases f k K) as [[-> | ->] [-> | ->]].
  - exact Stops.
  - intros s f K. now destruct Page as [-> | ->], s, (visit_cases f 0 K) as [[-> | ->] _].
  - intros s f k K. now destruct Page as [-> | ->], s, (visit_cases f k K) as [[-> | ->] [-> | ->]].
  - intros f k K. now destruct (visit_cases f k K) as [[-> | ->] [-> | ->]].
  - intros f k i m K. destruct Page as [-> | ->], (visit_cases f k K) as [[-> | ->] [-> | ->]];
      solve [intros [] | now intros [[= <- <-]|[]]].
  - intros f k K. destruct (visit_cases f (k - 1)) as [F ?]; [lia|].
    assert (Cases : k = 1 \/ k = 2) by lia.
    now destruct Page as [-> | ->], F as [-> | ->], Cases as [-> | ->].
Qed.

Theorem both_follow_the_plan :
  valid site /\ follows site visit small_and_quick /\ follows site visit large_and_slow.
Proof.
  split; [exact site_is_valid|].
  split; (apply scripted_follows; [apply visit_fits; auto|]); intros f k; (split; [easy|]);
    unfold reply_class, class_of, timing_of; cbn [classes site first usual];
    now destruct (_ =? 7), (k <=? 1).
Qed.

(*
 * A round is an epoch. Cells take one to arrive, and the window allows two. A lossy network drops
 * the fifth slot of the page, a dummy if the page is small. It is sent again 6 epochs later.
 *)
Definition network (lossy : bool) : adversary tunnel event := fun _ t =>
  let dropped h := lossy && (h_slot h =? 4) in
  let react s '(when, from, packet) :=
    let arrives h :=
      if (when =? time t) && eqb (serves from) (serves (peer s))
      then on_cell s (h_flow h) (h_part h) (h_slot h) else [] in
    match packet with
    | Fresh h =>
        if negb (dropped h) then arrives h
        else if (when + 5 =? time t) && serves s then [Resend s (h_flow h) (h_part h) (h_slot h)]
        else []
    | Again h => arrives h
    | Other _ => []
    end in
  let epoch s :=
    Window s 2 :: flat_map (react s) (shape (net t)) ++ timers s 2 ++
    flat_map (turn s (time t + 1)) [1; 2] ++ finish s 2 true in
  Wait 1 :: epoch Client ++ epoch Server.

Definition play shaper lossy T := run shaper (start site 0 0) (fillers site T) (network lossy) 70.

Definition delivered (w : world tunnel (table stream)) s f := latest (history_of (hidden w) s f).

Definition repeats (w : world tunnel (table stream)) :=
  length (filter (fun x => match snd x with Again _ => true | _ => false end)
            (shape (net (shown w)))).

Theorem data_is_delivered :
  let a := play (shaper site) true small_and_quick in
  let b := play (shaper site) true large_and_slow in
  delivered a Client 1 = mark 90 true /\ delivered b Client 1 = mark 800 true /\
  delivered b Client 2 = mark 150 true /\ delivered b Server 1 = mark 60 true /\
  closing (rx (at_end (shown b) Client 2)) = true /\ repeats b = 1%nat /\
  observed (net (shown a)) = observed (net (shown b)).
Proof. vm_compute. repeat split. Qed.

Definition leaks shaper T1 T2 :=
  observed (net (shown (play shaper false T1))) <> observed (net (shown (play shaper false T2))).

Fixpoint and_then (work : program handoff question tunnel) rest : program handoff question tunnel :=
  match work with
  | Done t => rest t
  | Tell h more => Tell h (and_then more rest)
  | Ask q more => Ask q (fun a => and_then (more a) rest)
  end.

(* The client hands bytes over as they come. *)
Definition releases_early t e :=
  match e with
  | Arrive Client f part _ =>
      and_then (shaper site t e) (fun t =>
      Tell (Hold Client f part) (Tell (Hand (time t) Client f) (Done t)))
  | _ => shaper site t e
  end.

Theorem early_release_leaks : leaks releases_early small_and_quick large_and_slow.
Proof. vm_compute. discriminate. Qed.

(* The server's slots that have nothing to carry pass in silence. *)
Definition skips_dummies t e :=
  match e with
  | Slot Server f _ =>
      Check (Pending (time t) Server f) (fun pending =>
      and_then (shaper site t e) (fun t' => Done (if pending then t' else with_net t' (net t))))
  | _ => shaper site t e
  end.

Theorem skipped_dummies_leak : leaks skips_dummies small_and_quick large_and_slow.
Proof. vm_compute. discriminate. Qed.

(* Nor does the design itself hide a page that outgrows its class, or a missed deadline. *)
Theorem overflow_and_lateness_leak :
  leaks (shaper site) (browsing 800 3) (browsing 801 3) /\
  leaks (shaper site) (browsing 800 3) (browsing 800 5).
Proof. split; vm_compute; discriminate. Qed.
